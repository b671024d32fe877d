"""Reviewing a fitted model: audits, monitoring, clusters, comparisons, plots, the report and exports."""

from jaxlogic.analysis.auditing import Audit, audit
from jaxlogic.analysis.clustering import clusters
from jaxlogic.analysis.comparison import Comparison, compare
from jaxlogic.analysis.erasure import faithfulness
from jaxlogic.analysis.exports import export_rules, export_table
from jaxlogic.analysis.function_export import export_function, function_inputs
from jaxlogic.analysis.monitoring import Monitoring, monitor
from jaxlogic.analysis.plots import plot_atoms, plot_book_sizes, plot_calibration, plot_clusters
from jaxlogic.analysis.reporting import report
from jaxlogic.analysis.scorer import export_scorer
from jaxlogic.analysis.steadiness import stability

__all__ = [
    "Audit",
    "Comparison",
    "Monitoring",
    "audit",
    "clusters",
    "compare",
    "export_function",
    "export_rules",
    "export_scorer",
    "export_table",
    "faithfulness",
    "function_inputs",
    "monitor",
    "plot_atoms",
    "plot_book_sizes",
    "plot_calibration",
    "plot_clusters",
    "report",
    "stability",
]
