"""Filling gaps: from both sides for the settled pass, from the past for the live pass."""
