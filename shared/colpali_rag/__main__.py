from colpali_rag.cli import main

main()
