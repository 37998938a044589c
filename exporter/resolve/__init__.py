"""Answers a reading's decisions: ranks the sources, searches against samples, refuses ties."""
