"""The class in which a worker sends a pickled exception.

Its module and name are inside pickles that other releases read and write, so neither may change.
"""

from dataclasses import dataclass


@dataclass
class _Pickles:
    """This class has no plain form, so receiving one proves that the codec was allowed to unpickle.

    The fields are unpickled later, where a failure does not lose the rest of the report.
    """

    exception: bytes | None
    kind: bytes | None
