import json

import pyarrow as pa
import pyarrow.parquet as pq


def captions(listing):
    return {sample.id: sample.caption for sample in listing.samples}


def reasons(notices):
    return [(notice.file_name, notice.reason) for notice in notices]


def parquet(rows):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), sink)
    return bytes(sink.getvalue())


def lines(*rows):
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
