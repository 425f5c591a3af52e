import pytest


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """`saved(text, name)` is the path of a file that holds exactly `text`."""
    folder = tmp_path_factory.mktemp("files")

    def save(text, name="table.csv"):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder / name

    return save
