"""Work that takes time, and knows whether it runs in a function."""

import os
import time

import apache_beam as beam


def in_function():
    return "AWS_LAMBDA_FUNCTION_NAME" in os.environ


def toil(name, seconds):
    """Is busy without using the CPU, and counts where."""
    time.sleep(seconds)
    beam.metrics.Metrics.counter("test", f"{name}_{'away' if in_function() else 'home'}").inc()
