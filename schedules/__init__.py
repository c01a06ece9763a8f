"""How it is computed: fusion, layout, schedules and their cost."""
