"""What a table's own values say against any fit to them."""

from pplatent._families.family import Family
from pplatent._findings import Finding
from pplatent._results.overlap import overlap_findings
from pplatent._tables.digest import AbsentRows
from pplatent._tables.table import OBS
from pplatent._tables.wild import wild_findings


def table_findings(family: Family, is_sampled: bool) -> list[Finding]:
    """Rows that are not in memory are judged by their sample, which favours the far ones."""
    table = family.table
    if not isinstance(table, AbsentRows):
        wild = wild_findings(table, family.has_one_scale) if family.row_dim == OBS else []
        return wild + overlap_findings(family, table, is_sampled)
    if table.digest.sample is None:
        return []
    sample = table.digest.sample.weighted(table.total_weight)
    wild = wild_findings(sample, family.has_one_scale, names_rows=False)
    return wild + overlap_findings(family, sample, is_sampled)
