"""The quadratic assignment problem."""

from torchopt.problems.qap.problem import QAP

__all__ = ["QAP"]
