# TabICL, from the tabicl package: install the extra of that name.
name: tabicl
