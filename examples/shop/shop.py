"""The tools of a made-up shop."""

GOODS = {"tea": (4, 12), "coffee": (7, 30), "honey": (9, 5), "rice": (3, 48), "soap": (2, 17), "jam": (6, 0)}


def price(item: str) -> int:
    """The price of one item."""
    return GOODS[item][0]


def stock(item: str) -> int:
    """How many are left."""
    return GOODS[item][1]


def multiply(a: int, b: int) -> int:
    """The product of two numbers."""
    return a * b
