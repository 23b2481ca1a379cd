"""Upstream loads ATB on first use, and serving code calls this module to load it sooner."""


def _register_atb_extensions() -> None:
    """Nothing is left to load: the ATB operators exist once `torch_npu` is imported."""
