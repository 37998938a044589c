"""Traces torch modules with torch.export."""
