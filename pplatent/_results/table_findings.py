"""What a table's own values say against any fit to them."""

from pplatent._data.digest import AbsentRows
from pplatent._data.table import Table
from pplatent._data.wild import gross_findings, wild_findings
from pplatent._findings import Finding
from pplatent._model.capabilities import Degenerate
from pplatent._model.family import Family
from pplatent._results.overlap import overlap_findings


def table_findings(family: Family, is_sampled: bool) -> list[Finding]:
    """Rows that are not in memory are judged by their sample, which favours the far ones."""
    table = family.table
    if not isinstance(table, AbsentRows):
        return wild_cells(family, table) + overlap_findings(family, table, is_sampled)
    if table.digest.sample is None:
        return []
    sample = table.digest.sample.weighted(table.total_weight)
    return wild_cells(family, sample, False) + overlap_findings(family, sample, is_sampled)


def wild_cells(family: Family, table: Table, names_rows: bool = True) -> list[Finding]:
    own, found = Degenerate.of(family), []
    if len(heavy := own.student_columns()):
        found = gross_findings(table.of_columns(heavy), names_rows)
    if (kept := own.light_tailed_columns()) is not None:
        table = table.of_columns(kept)
    if len(table.columns):
        found += wild_findings(table, own.has_one_scale, names_rows)
    return found
