"""An address's owner and country, from MaxMind DB files that the user names."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import maxminddb
import polars as pl

from vedette.errors import VedetteError

OWNER_SCHEMA = pl.Schema({"owner": pl.String, "asn": pl.UInt32, "country": pl.String})

# Where each value is in a record: first as MaxMind and DB-IP lay it out, then as IPinfo and ip-location-db do.
_FIELDS = {
    "owner": ("autonomous_system_organization", "as_name"),
    "asn": ("autonomous_system_number", "asn"),
    "country": ("country.iso_code", "registered_country.iso_code", "country_code", "country"),
}


class Owners:
    """Any number of `.mmdb` files, such as one of networks and one of countries. The first to know a value gives it."""

    def __init__(self, paths: Iterable[str | Path] = ()) -> None:
        self._readers = {}
        for path in paths:
            try:
                # Read whole, so that an updater may overwrite the file under a running sensor.
                self._readers[path] = maxminddb.open_database(path, maxminddb.MODE_MEMORY)
            except OSError as error:
                raise VedetteError(f"{path}: cannot be read: {error.strerror}") from error
            except (maxminddb.InvalidDatabaseError, ValueError, TypeError) as error:
                raise VedetteError(f"{path}: not a MaxMind DB (.mmdb) file") from error

    def __bool__(self) -> bool:
        return bool(self._readers)

    def describe(self, addresses: pl.Series) -> pl.DataFrame:
        """One row of `OWNER_SCHEMA` per address. Each costs a Python call: this is for hosts that are shown."""
        return pl.DataFrame([self._lookup(address) for address in addresses], OWNER_SCHEMA, orient="row", strict=False)

    def _lookup(self, address: str | None) -> tuple[str | None, int | None, str | None]:
        records = []
        for path, reader in list(self._readers.items()):
            try:
                records.append(reader.get(address or ""))
            except (maxminddb.InvalidDatabaseError, UnicodeError, TypeError) as error:
                # An alert must go out all the same.
                logging.getLogger("vedette").warning("%s is damaged, and is no longer used: %s", path, error)
                self._readers.pop(path, None)
            except ValueError:  # no address, or IPv6 in a file of IPv4
                continue
        owner, asn, country = (
            next((value for record in records for field in fields if (value := _field(record, field))), None)
            for fields in _FIELDS.values()
        )
        number = (asn or "").removeprefix("AS")
        return owner, int(number) if number.isdecimal() else None, country


def _field(record: Any, path: str) -> str | None:
    for key in path.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return str(record) if isinstance(record, str | int) else None
