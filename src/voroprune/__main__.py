from voroprune.cli import main

raise SystemExit(main())
