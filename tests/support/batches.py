def ids(batches):
    return [[info["id"] for info in batch["info_list"]] for batch in batches]
