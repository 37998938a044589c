"""A graph as text. `printing` writes one, `files` reads one, and `upgrade` keeps old versions open."""
