"""Looking at a feed's folder."""


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stray_files(feed):
    """Data files that no commit names."""
    head = feed.head()
    named = {url for table in head.tables for batch in feed.batches(table) for url in batch.files}
    named |= {feed.storage.url(f.path) for s in head.tables.values() if s.snapshot for f in s.snapshot.files}
    return set(feed.storage.fs.find(f"{feed.storage.root}/data")) - named
