"""The ceiling on nesting in JSON from outside. Deeper values would overflow encoders and validators further in."""

MAX_DEPTH = 64


def nested_deeper(value: object, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return False
        level = [child for container in containers for child in container]
    return True
