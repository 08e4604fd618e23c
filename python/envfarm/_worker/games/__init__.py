"""The host of PettingZoo games. It does not import PettingZoo."""
