from cps_edge.cli.main import main

raise SystemExit(main())
