"""Codecs turn vectors into what a store holds, and back."""
