"""Tables as people save or type them. Every CSV file is read and written here."""

from torchopt.formats.tables.layout import parse_table, read_table
from torchopt.formats.tables.table import Table
from torchopt.formats.tables.writing import format_csv, write_csv

__all__ = ["Table", "format_csv", "parse_table", "read_table", "write_csv"]
