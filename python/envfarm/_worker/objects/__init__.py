"""The host of envs that are plain objects, with no base class or spaces."""
