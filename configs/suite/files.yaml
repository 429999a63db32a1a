# Your own tables: give suite.manifest=, or suite.table= and suite.target=.
name: files
label: user-supplied
