def captions(listing):
    return {sample.id: sample.caption for sample in listing.samples}


def reasons(notices):
    return [(notice.file_name, notice.reason) for notice in notices]
