"""An expression of SQL, which DuckDB parses and evaluates with no access to files or the network."""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from transforms_lib.errors import InputError
from transforms_lib.iterables import grouped
from transforms_lib.json_values import Fields, Json

Node = Json  # of DuckDB's syntax tree
Row = Fields

_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "1GB",
    "threads": 1,
    "lock_configuration": True,
}
_LEAD = "SELECT 1 WHERE "
_LONGEST = 100_000
_PLACE = "#row"


class UnfitRowError(Exception):
    """The expression can't be evaluated for the row at `place`."""

    def __init__(self, place: int, cause: Exception) -> None:
        super().__init__(str(cause).partition("\n")[0])
        self.place = place


class Condition(NamedTuple):
    sql: str
    columns: frozenset[str]  # in lower case, and `a.b` is one name

    def holds_for(self, rows: Sequence[Row], empty_types: Mapping[str, pa.DataType]) -> list[bool]:
        """Rows of like types are evaluated together, so that none has a bearing on another.

        `empty_types` has the types of the columns that are lists of structs, which an empty one does not show.
        """
        passed = set[int]()
        alike = grouped((tuple(_type_of(row[name]) for name in self.columns), place) for place, row in enumerate(rows))
        for places in alike.values():
            passed.update(self._passing(rows, places, empty_types))
        return [place in passed for place in range(len(rows))]

    def _passing(self, rows: Sequence[Row], places: list[int], empty_types: Mapping[str, pa.DataType]) -> list[int]:
        try:
            columns = {name: [rows[place][name] for place in places] for name in self.columns}
            arrays = {
                name: pa.array(own, empty_types.get(name) if own[0] == [] else None) for name, own in columns.items()
            }
            with _engine().cursor() as cursor:
                cursor.register("images", pa.table({**arrays, _PLACE: places}))
                found = cursor.execute(f'SELECT "{_PLACE}" FROM images WHERE {self.sql}').fetchall()
            return [place for (place,) in found]
        except (duckdb.Error, pa.ArrowException, OverflowError) as error:
            if len(places) == 1:
                raise UnfitRowError(places[0], error) from None
        halves = places[: len(places) // 2], places[len(places) // 2 :]  # to find the row that is at fault
        return [place for half in halves for place in self._passing(rows, half, empty_types)]


def _type_of(value: object) -> object:
    return (list, *map(_type_of, value[:1])) if isinstance(value, list) else type(value)


@functools.cache
def _engine() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=_SANDBOX)


def _query(sql: str, *parameters: str) -> list[Any]:
    with _engine().cursor() as cursor:
        return [value for (value,) in cursor.execute(sql, parameters).fetchall()]


@functools.lru_cache(64)
def conditions_of(expression: str) -> tuple[Condition, ...]:
    """The parts that AND joins, each of which can be applied as soon as its own columns are known."""
    if len(expression) > _LONGEST:
        raise InputError(f"--where is over the limit of {_LONGEST:,} characters. For a list of ids, use --only.")
    if re.search("[\0\ud800-\udfff]", expression):
        raise InputError("--where has a null character, or bytes that are not UTF-8. Take them out.")
    try:
        return _conditions(_parsed(expression), _parsed("true"))
    except RecursionError:
        raise InputError("--where is nested too deeply. Simplify it.") from None


def _conditions(parsed: Node, plain: Node) -> tuple[Condition, ...]:
    """`plain` is a query that has nothing but a condition."""
    query, plain_query = parsed["statements"][0]["node"], plain["statements"][0]["node"]
    if len(parsed["statements"]) > 1 or _but_for_where(query) != _but_for_where(plain_query):
        raise InputError("--where takes one condition, such as `score > 0.3`, and no other part of a query.")
    conditions = []
    for part in _conjuncts(query["where_clause"]):
        columns, plain_query["where_clause"] = frozenset(_columns(part, frozenset())), part
        [sql] = _query("SELECT json_deserialize_sql(?::JSON)", json.dumps(plain))
        conditions.append(Condition(sql.removeprefix(_LEAD), columns))
    return tuple(conditions)


def _parsed(expression: str) -> Node:
    parsed = json.loads(_query("SELECT json_serialize_sql(?)", _LEAD + expression)[0])
    if parsed["error"]:
        raise InputError(f"--where is not a condition of SQL, such as `score > 0.3`: {parsed['error_message']}.")
    return parsed


def _but_for_where(query: Node) -> Node:
    return {key: value for key, value in query.items() if key != "where_clause" and "query_location" not in key}


def _conjuncts(node: Node) -> list[Node]:
    is_and = node["type"] == "CONJUNCTION_AND"
    return [part for child in node["children"] for part in _conjuncts(child)] if is_and else [node]


def _columns(node: Any, parameters: frozenset[str]) -> Iterator[str]:
    """Those that it names, each of which it is changed to name in the one way. `parameters` are those of lambdas."""
    kind = node.get("class") if isinstance(node, dict) else None
    if kind in ("SUBQUERY", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"):
        raise InputError("--where can only name the columns of one image. For a query's result, use --only.")
    if kind == "FUNCTION" and node["function_name"].lower() in _volatile_functions():
        raise InputError(f"--where can't use {node['function_name']}(), which differs from run to run. See --limit.")
    if kind == "LAMBDA":
        parameters |= set(_columns(node["lhs"], frozenset()))
    if kind == "COLUMN_REF" and node["column_names"][0].lower() not in parameters:
        node["column_names"] = [".".join(node["column_names"]).lower()]
        yield node["column_names"][0]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _columns(child, parameters)


@functools.cache
def _volatile_functions() -> frozenset[str]:
    return frozenset(_query("SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'"))
