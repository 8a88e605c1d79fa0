# The alerts expect the job's name to begin with wharfinger. Set [monitoring] listen to an address that Prometheus reaches.
rule_files:
  - wharfinger-alerts.yml

scrape_configs:
  - job_name: wharfinger
    scrape_interval: 30s
    static_configs:
      - targets:
          - control1.example.org:9774 # api
          - control1.example.org:9775 # scheduler
          - control1.example.org:9776 # conductor
          - control1.example.org:9778 # placement
          - control1.example.org:9780 # metadata
          - control1.example.org:9781 # console
          - control1.example.org:9782 # images
          - cell1.example.org:9777
          - host1.example.org:9779
