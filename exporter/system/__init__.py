"""What we need of the operating system: hashes of files, signals, its errors, and addresses in storage."""
