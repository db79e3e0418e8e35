"""The only place that joins the stages to the store."""
