"""What the blocking and the asyncio handles of single envs are made from."""
