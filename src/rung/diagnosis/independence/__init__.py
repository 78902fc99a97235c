"""Whether a table's rows are independent and, if they are not, how to split them."""

from rung.diagnosis.independence.choice import Choice, choose_split
from rung.diagnosis.independence.columns import Sample, sample_table

__all__ = ["Choice", "Sample", "choose_split", "sample_table"]
