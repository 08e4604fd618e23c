"""The trainer's own modules and data files, which go to listed farms, and the way back."""
