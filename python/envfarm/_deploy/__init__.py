"""What `farmer up` needs of Python: the files to send, and the packages that they depend on."""
