"""Carries the plain state of an env to a newly built one, and names what stays behind."""
