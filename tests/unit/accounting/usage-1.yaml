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
  data: eJyNUsFuwjAM/Zecsy1lQBl3Dps2abcdEAe3NSWiTTonqTQh/n1OWkSFkLaL6/g9PzsvPYmDbSokJ9YnYaBF10GJYr0VFe4hNF7IO9lOis7a5h80QmcDDYqm15WGx9K2T3UXmPdXgfvjSrGXwV6XXrecBKrRJPWjNtWIfny+vtnimjDqQtFq7zFSlMzyl1W+WCmlFkrJfBa/88jyQH5gyIzP3wHDZSRvj0DlYZoyJTikkQHGcCxsmgc9so/bPTQO5SQy1iC4YUrcIAWutvZOsUP6snRMI24Q0pa0/0mAStuyI/iu+ZpjTe3OUpQHMDWmJ4UL8LxUmVJzGXWGJx/vPOgUUXR2mSUfrmNZD02lTX3VG7WmSlly0nbRlk18KXY9ttYBCIzH6TZTk6e23v5SXILWBhObsuVoARCmgmD58y+uMdUQ
