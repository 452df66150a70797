def retrieved(output: str, target: str, record: dict) -> bool:
    return target in record["sources"]
