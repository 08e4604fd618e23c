"""The trainer's side: vector envs, single envs and the farmer. Workers never import it."""
