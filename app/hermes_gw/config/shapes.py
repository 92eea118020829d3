"""Reads a tree as its writer meant it, where the settings' types leave no doubt, before msgspec checks it."""

from typing import Any

from msgspec import inspect


def tidied(value: Any, kind: inspect.Type, key: str = "") -> Any:
    """Choices in any letter case; an empty section as an absent one. Raises ValueError that lists the choices."""
    kinds = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    for option in kinds:
        if isinstance(option, inspect.LiteralType) and isinstance(value, str):
            choices = {str(choice).lower(): choice for choice in option.values}
            if value.strip().lower() not in choices:
                raise ValueError(f"`{key}` must be one of: {', '.join(map(str, option.values))}")
            return choices[value.strip().lower()]
        if isinstance(option, inspect.VarTupleType) and isinstance(value, list):
            return [tidied(item, option.item_type, f"{key}[{index}]") for index, item in enumerate(value)]
        if isinstance(option, inspect.DictType) and isinstance(value, dict):
            return {name: tidied(item, option.value_type, f"{key}.{name}") for name, item in value.items()}
    structs = [option for option in kinds if isinstance(option, inspect.StructType)]
    return _section(value, structs, key) if structs and isinstance(value, dict) else value


def _section(section: dict[str, Any], structs: list[inspect.StructType], key: str) -> dict[str, Any]:
    struct, prefix = structs[0], f"{key}." if key else ""
    if struct.tag_field and isinstance(section.get(struct.tag_field), str):
        tag = tidied(
            section[struct.tag_field],
            inspect.LiteralType(tuple(str(s.tag) for s in structs)),
            prefix + struct.tag_field,
        )
        struct, section = next(s for s in structs if s.tag == tag), section | {str(struct.tag_field): tag}
    fields = {field.encode_name: field.type for field in struct.fields}
    return {
        name: tidied(item, fields[name], prefix + name) if name in fields else item
        for name, item in section.items()
        # A section whose keys are all commented out reads as null.
        if item is not None
        or not isinstance(fields.get(name), inspect.StructType | inspect.DictType | inspect.VarTupleType)
    }
