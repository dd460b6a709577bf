"""All that lakeloc knows of lakes that earlier releases wrote, apart from each record's own `UPGRADES`."""
