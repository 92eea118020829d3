"""Readers of the journal that span several kinds of stream."""
