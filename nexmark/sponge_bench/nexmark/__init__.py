"""Beam's NEXMark suite on Sponge and on its peers."""
