from cps_train.cli.main import main

raise SystemExit(main())
