//! Graphs and comparisons that the test suites share.
