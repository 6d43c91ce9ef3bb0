"""Small JSON records, and the format number that everything stored carries."""

from typing import Self

from pydantic import BaseModel, ValidationError

from latentprep.schema.errors import DataError, NewerFormat
from latentprep.store.backend import Backend

FORMAT = 2


def require_known_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise NewerFormat(
            f"{where} is in store format {found}, and this release reads up to format {FORMAT}. Upgrade latentprep."
        )


class Record(BaseModel, frozen=True):
    format: int = FORMAT

    @classmethod
    def parse(cls, data: bytes, where: str) -> Self:
        try:
            # The number comes first: a newer record need not have any of our fields.
            require_known_format(Record.model_validate_json(data).format, where)
            return cls.model_validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            raise DataError(f"{where} is damaged: {'.'.join(map(str, first['loc']))} {first['msg']}.") from error

    @classmethod
    def load(cls, store: Backend, key: str) -> Self:
        return cls.parse(store.read(key), store.url_of(key))

    def dump(self) -> bytes:
        return self.model_dump_json(indent=1).encode()
