"""What an export leaves behind: the manifest, its side files, and their safe publication."""
