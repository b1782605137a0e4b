"""The pages, and the forms that they post."""

from headrace.ui.pages import answering, operations, run, runs, signing_in, starting

ROUTES = [*runs.ROUTES, *answering.ROUTES, *run.ROUTES, *starting.ROUTES, *operations.ROUTES, *signing_in.ROUTES]
