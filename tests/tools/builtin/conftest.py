from tests.tools.builtin.rig import far, other, rig

__all__ = ["far", "other", "rig"]
