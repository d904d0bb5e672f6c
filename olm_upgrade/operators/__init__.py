"""Manage the operators that OLM runs. OLM resolves a whole namespace at once, so the namespace is the unit of work.

- `state`: the cluster state. It is read completely before any decision is made.
- `decisions`: pure functions from that state to the next action, so a run can resume from any state.
- `explaining`: the text of causes, reports and previews.
- `actions`: the writes and the waits.
"""
