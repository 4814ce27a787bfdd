# UsageRecords of version 1, which every later release must read.
apiVersion: tidegate.io/v1alpha1
kind: UsageRecord
metadata:
  name: 20261231-225959000-0000
  labels:
    tidegate.io/day: '20261231'
spec:
  version: 1
  from: '2026-12-31T22:59:59.000Z'
  until: '2027-01-01T00:00:00.000Z'
  page: 0
  data: eJx1kc9OwzAMxt8l5woypLGxNwANiRuHaQe39dpoTVKcpBKa+u7YadnKJC5R8vPnz39yUa3vaqSgdhflwGLooUK1O6gaT5C6qIrr7Vio3vvu3yBh8ImmbDeY2sBD5e1j0yfW3QGWSzWRcnAwVTRW4Nm4eobvH69vvhQYUmlNjCgRXaw2L9vNequ1Xmst0QgUpwi/vhKmX1tuCIGqVjxSQJoxOJddYUAe+3CCLmCRT6YdQpjcpAID6/++e6RPT+fsdoNkPJn4nZkAHgf3hrueyVioqgXXYF40CF5x+1k7/cB1glJcnth3MudMdLVxzS1zmZMX4Hu5sbJJQOAiLsro5VKWG7n/S0ZgfXK5t+d5LiDMQKnjOP4Aa3itsw==
---
apiVersion: tidegate.io/v1alpha1
kind: UsageRecord
metadata:
  name: 20270101-000000000-0000
  labels:
    tidegate.io/day: '20270101'
spec:
  version: 1
  from: '2027-01-01T00:00:00.000Z'
  until: '2027-01-01T02:00:01.008Z'
  page: 0
  data: eJyNUstugzAQ/Bef3dakeTX3HFq1Um89RDkssAErYNO1HamK8u9dG1BQFKm9mGVmdnYZcxa1bUokJzZnYaBF10GBYrMTJR4gNF7IO9Veis7a5h8yQmcD9Y7mpEsNj4Vtn6ousO4vgPvjSrGXyZMuvG65CFShSe5HbcqB/fh8fbP5tWDWhbzV3mOUKJmtXtarxVoptVBKrmbxOY8qD+R7hcz4/TtgGEfy9ghU1NOSJcEhDQowhs/cpnlwQs5xd4DGoZyczDUIrp8SN0gHo629A3ZIX5aOacQNQ9qS9j+JUGlbTgTfNX/mgKn9RYqiBlNhulIYieelypSay+jTX/n4zXLGUB5NZ+Ms+XAdy35oSm2qq9/gNXXKUpK2i7Fs401x6rG1CkBgPE63mYY8jfX2l2IIWhtMbMqWQwRAmADB9pdfr6fVEg==
