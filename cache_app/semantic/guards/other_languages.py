"""The commonest numbers, days and contrasts of the languages that the guards read in part."""

NUMBERS = (*range(2, 13), 15, 20, 30, 40, 50, 100, 1000)
NUMBER_WORDS = {
    "es": "dos tres cuatro cinco seis siete ocho nueve diez once doce quince veinte treinta cuarenta cincuenta "
    "cien mil",
    "fr": "deux trois quatre cinq six sept huit neuf dix onze douze quinze vingt trente quarante cinquante cent mille",
    "de": "zwei drei vier fünf sechs sieben acht neun zehn elf zwölf fünfzehn zwanzig dreißig vierzig fünfzig hundert "
    "tausend",
    "it": "due tre quattro cinque sei sette otto nove dieci undici dodici quindici venti trenta quaranta cinquanta "
    "cento mille",
    "pt": "dois três quatro cinco seis sete oito nove dez onze doze quinze vinte trinta quarenta cinquenta cem mil",
    "nl": "twee drie vier vijf zes zeven acht negen tien elf twaalf vijftien twintig dertig veertig vijftig honderd "
    "duizend",
}
DAYS = {
    "es": "ayer hoy mañana",
    "fr": "hier aujourd demain",
    "de": "gestern heute morgen",
    "it": "ieri oggi domani",
    "pt": "ontem hoje amanhã",
    "nl": "gisteren vandaag morgen",
}
# As in English, each line is a set of alternatives.
CONTRASTS = {
    "es": """cuándo dónde quién
        abrir/crear/añadir/agregar cambiar/modificar cerrar/cierro/eliminar/borrar/cancelar
        activar/habilitar desactivar/deshabilitar/bloquear
        aumentar/subir reducir/bajar/disminuir
        comprar vender
        enviar recibir
        ingresar/depositar retirar/sacar
        máximo mínimo
        antes después""",
    "fr": """quand où
        ouvrir/ouvre/créer/ajouter changer/modifier fermer/supprimer/annuler/résilier
        activer désactiver/bloquer
        augmenter réduire/baisser/diminuer
        acheter/achète vendre
        envoyer/envoie recevoir/reçois
        déposer retirer
        maximum minimum
        avant après""",
    "de": """wann wo wer warum
        öffnen/eröffnen/erstellen/hinzufügen ändern/ändere schließen/löschen/kündigen/stornieren
        aktivieren/entsperren/einschalten deaktivieren/sperren/ausschalten
        erhöhen senken/verringern/reduzieren
        kaufen verkaufen
        senden/schicken empfangen/erhalten
        einzahlen abheben/auszahlen
        höchste/maximal niedrigste/minimal
        anmelden abmelden""",
    "it": """quando dove chi perché
        aprire/creare/aggiungere cambiare/modificare chiudere/eliminare/cancellare/annullare
        attivare/sbloccare disattivare/bloccare
        aumentare ridurre/riduco/diminuire
        comprare/acquistare vendere
        inviare ricevere
        depositare/versare prelevare
        massimo minimo
        prima dopo""",
    "pt": """quando onde quem
        abrir/criar/adicionar mudar/alterar fechar/encerrar/excluir/apagar/cancelar
        ativar/desbloquear desativar/bloquear
        aumentar reduzir/diminuir
        comprar vender
        enviar receber
        depositar sacar/levantar
        máximo mínimo
        antes depois""",
    "nl": """wanneer waar wie waarom
        openen/open/aanmaken/toevoegen wijzigen/veranderen sluiten/verwijderen/annuleren/opzeggen
        activeren/activeer/deblokkeren deactiveren/deactiveer/blokkeren/blokkeer
        verhogen/verhoog verlagen/verlaag
        kopen/koop verkopen/verkoop
        sturen/verzenden ontvangen
        storten opnemen
        maximum minimum
        aanmelden afmelden""",
}
