"""The heads, by the name that the `head` option takes. A new head is a file and a line here."""

from tfvalue.heads import c51, iqn, naf, q, qr
from tfvalue.heads.base import DiscreteHead, DistributionalHead, Head

HEADS: dict[str, type[Head]] = {
    "q": q.QHead,
    "c51": c51.CategoricalHead,
    "qr": qr.QuantileHead,
    "iqn": iqn.ImplicitQuantileHead,
    "naf": naf.NormalizedAdvantageHead,
}

__all__ = ["HEADS", "DiscreteHead", "DistributionalHead", "Head"]
