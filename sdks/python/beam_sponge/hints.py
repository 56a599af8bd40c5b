"""Sponge's resource hints, which importing this module makes known to Beam."""

from apache_beam.transforms.resources import ResourceHint


class KeepOnVm(ResourceHint):
    """``transform.with_resource_hints(keep_on_vm=True)`` keeps a transform out of functions."""

    urn = "sponge:resources:keep_on_vm:v1"

    @classmethod
    def parse(cls, value: object) -> dict[str, bytes]:
        # On a command line, the bare name of a hint has the value None.
        spelt = "true" if value is None else str(value).lower()
        if spelt not in ("true", "false"):
            raise ValueError("It takes True or False.")
        return {cls.urn: b"1" if spelt == "true" else b"0"}


ResourceHint.register_resource_hint("keep_on_vm", KeepOnVm)
