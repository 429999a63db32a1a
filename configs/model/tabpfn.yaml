# TabPFN, from the tabpfn package: install the extra of that name.
name: tabpfn
